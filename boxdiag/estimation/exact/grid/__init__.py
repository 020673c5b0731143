"""One parameter of discrepancy, integrated out by quadrature."""
