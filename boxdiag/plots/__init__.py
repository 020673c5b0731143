"""Numbers and names turned into pictures. Only this layer uses matplotlib."""
