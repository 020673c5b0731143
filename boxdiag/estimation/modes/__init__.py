"""The modes of a composed model, on which both of its engines build."""
