"""Makes plain C functions callable: a call's text and the prototypes become a shim."""
