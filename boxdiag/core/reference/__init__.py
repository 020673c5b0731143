"""Reference distributions of test statistics: exact, asymptotic and simulated."""
