"""The predictive half of the model: do the data call it into question?"""
