"""How one target's part of a run is stored and read, and how damage to it is reported."""
