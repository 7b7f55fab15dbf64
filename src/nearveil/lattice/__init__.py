"""One primitive: a private matrix-vector product.

The broker holds an int8 matrix M and the client a vector v. The client learns M v, the broker
nothing. `query` is the client's half and needs only NumPy; `matrix` is the broker's half.
These are sharp tools: `nearveil.Client` and `nearveil.Broker` are the safe surface.
"""
