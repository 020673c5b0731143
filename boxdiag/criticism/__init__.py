"""Model criticism: the predictive half of Box's factorisation."""
