"""Several `counted_write` receivers in RTL, joined by modelled links, running collectives."""
