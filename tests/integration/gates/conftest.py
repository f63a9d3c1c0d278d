from tests.integration.workspace.conftest import own_git_settings

__all__ = ["own_git_settings"]
