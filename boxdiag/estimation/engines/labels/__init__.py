"""Bad rows whose share, size and kind are learnt from the data, by Markov chains."""
