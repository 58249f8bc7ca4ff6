"""How far the channel method is from the posterior that it is derived as, and how much order matters."""
