"""dy/dx at the best fit, and how far it can be trusted.

| symbol | shape | meaning |
|---|---|---|
| x, y | (d,), (m,) | a point in the unit cube, and its outputs |
| response | | the length of a change of y, in sds of the data's noise |
| size | | the response over which the model bends appreciably |
| lengths | (d,) | the steps in x that have such a response |
"""
