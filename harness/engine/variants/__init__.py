"""Call variants: calls with other seeds, shapes and memory layouts than the ordinary call.

`plan` lists the calls, `call` makes and judges one, and `cells` reports them.
"""
