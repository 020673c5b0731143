"""The posterior half of the model: what to believe if some rows may be bad."""
