"""The page's views, by the path of their address."""

from . import blocks, frontier, rack

VIEWS = {"frontier": frontier.VIEW, "rack": rack.VIEW, "blocks": blocks.VIEW}
