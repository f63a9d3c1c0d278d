"""One module for each kind of step: how it is made, prompted, performed and judged.

Where a phase is the work of one kind, its module also has the phase's `begin` and `conclude`.
"""
