"""The public methods and functions, from the user's arguments to the layers below."""
