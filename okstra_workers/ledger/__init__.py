"""The record of runs in Redis: every key and every script. It knows steps, not prompts."""
