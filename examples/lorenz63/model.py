"""Lorenz's convection equations."""


def slope(t, u, p):
    x, y, z = u
    return p["sigma"] * (y - x), x * (p["rho"] - z) - y, x * y - p["beta"] * z
