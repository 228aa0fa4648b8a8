"""HTTP: requests, routes and loopback servers."""
