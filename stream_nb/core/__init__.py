"""The compiled model. One message goes through `tokens`, `features`, then `scoring` or `counts`.

`steps` ties those together, and `model` owns the arrays and does what needs Python.
"""
