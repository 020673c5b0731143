"""Box's predictive check and Good's methods, for counts."""

from boxdiag.counts.binomial import binomial_check
from boxdiag.counts.multinomial import multinomial_test
from boxdiag.counts.unseen import good_turing

__all__ = ["binomial_check", "good_turing", "multinomial_test"]
