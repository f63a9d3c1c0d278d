"""The supervisor: start, cap, watch and kill a process tree."""
