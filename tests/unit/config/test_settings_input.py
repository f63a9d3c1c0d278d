import pytest

from okstra_workers.config.loading import default_config_path, load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import InvalidInput

OPENAI = "[models.a]\nruntime = 'openai'\nmodel_id = 'm'\n"
CLAUDE = '[models.a]\nruntime = "claude"\n'
COMMAND = '[models.b]\nruntime = "command"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text, encoding="utf-8", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OKSTRA_WORKERS_{name}", value)
        (tmp_path / "okstra.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "okstra.toml")

    return load


def problems(load, text, **variables):
    with pytest.raises(InvalidInput) as caught:
        load(text, **variables)
    assert "hunter2" not in str(caught.value)
    return [str(problem) for problem in caught.value.problems]


def test_the_flag_wins_over_the_variable_over_the_users_file(tmp_path, monkeypatch):
    files = [default_config_path(), tmp_path / "variable.toml", tmp_path / "flag.toml"]
    files[0].parent.mkdir(parents=True)
    for file in files:
        file.write_text(f'roles.worker = "{file.stem}"')
    assert load_settings().roles.worker == "okstra"
    monkeypatch.setenv("OKSTRA_WORKERS_CONFIG", str(files[1]))
    assert load_settings().roles.worker == "variable"
    assert load_settings(files[2]).roles.worker == "flag"


def test_the_current_folder_is_never_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "okstra.toml").write_text(CLAUDE)
    (tmp_path / ".env").write_text("OKSTRA_WORKERS_REDIS_URL=redis://127.0.0.1/0")
    assert load_settings().model_fields_set == set()


def test_a_named_file_must_exist(tmp_path, monkeypatch):
    with pytest.raises(InvalidInput, match="does not exist"):
        load_settings(tmp_path / "none.toml")
    monkeypatch.setenv("OKSTRA_WORKERS_CONFIG", str(tmp_path / "none.toml"))
    with pytest.raises(InvalidInput, match=r"OKSTRA_WORKERS_CONFIG .* does not exist"):
        load_settings()


def test_all_problems_come_at_once_with_their_line_or_variable(load):
    text = '[roles]\nworker = "fats"\n\n[models.fast]\nruntime = "claude"\nefort = "low"\n'
    assert problems(load, text, REDIS_ULR="hunter2", LIMITS__MAX_ATTEMPTS="many") == [
        "OKSTRA_WORKERS_REDIS_ULR: names no setting; did you mean OKSTRA_WORKERS_REDIS_URL?",
        "OKSTRA_WORKERS_LIMITS__MAX_ATTEMPTS: must be a whole number, such as 3",
        "roles.worker (line 2): unknown model 'fats'; did you mean 'fast'?",
        "models.fast.efort (line 6): unknown field; did you mean 'effort'?",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[gates.t]", "gates.t.command (line 1): is required"),
        ("[gates.t]\ncommand = []", "gates.t.command (line 2): must name a program"),
        ("[gates.t]\ncommand = 'x'\nsetup = ['']", "gates.t.setup (line 3): must name a program"),
        ("[gates.t]\ncommand = 'pytest -q'", "must be a list"),
        ("[gates.t]\ncommand = 'x'\ncwd = 'a/../..'", "inside the checkout"),
        ("[gates.t]\ncommand = 'x'\ncwd = '/srv'", "inside the checkout"),
        ("roles.critic = 'z'\n" + CLAUDE, "roles.critic (line 1): unknown model 'z'"),
        ("[api.tokens.ci]\ntoken_sha256 = 'hunter2'", "token_sha256 (line 2): must be 64 hexadecimal"),
        ("[api.tokens.ci]", "api.tokens.ci (line 1): needs exactly one of token_env and token_sha256"),
        (f"[api.tokens.ci]\ntoken_env = 'T'\ntoken_sha256 = '{'a' * 64}'", "needs exactly one"),
        ("[api.tokens.ci]\ntoken_env = 'hunter2-x'", "must be the name of a variable"),
        ("[api.tokens.ci]\ntoken_env = 'T'\ntenant = '*'", "needs the scope admin"),
        ("[api.tokens.ci]\ntoken_env = 'T'\ntenant = 'a b'", "tenant (line 3): is not a valid name"),
        ("[api.tokens.'*']\ntoken_env = 'T'", "is not a valid name"),
        (CLAUDE + "[api.tokens.ci]\ntoken_env = 'T'\nmodels = 'z'", "unknown model 'z'"),
        ("api.allowed_repos = ['github.com/acme']", "api.allowed_repos[0] (line 1): must be a URL prefix"),
        ("api.allowed_repos = 'https://me:hunter2@h/'", "must be a URL prefix"),
        ("api.allowed_callbacks = ['https://*.example.com']", "must be a URL prefix"),
        ("api.allowed_callbacks = ['https://']", "must be a URL prefix"),
        ("api.allowed_callbacks = ['ssh://h/']", "must be a URL prefix"),
        (
            "[models.g]\nruntime = 'gemeni'",
            "must be one of claude, codex, gemini, opencode, anthropic, openai, command",
        ),
        ("[models.g]\nruntime = 'openai'", "models.g.model_id (line 1): is required"),
        (CLAUDE + "base_url = 'http://h/v1'", "set a CLI's gateway in env"),
        (CLAUDE + "options.seed = 1", "is for anthropic, openai and plugins only"),
        (OPENAI + "base_url = 'localhost:11434'", "must be an http:// or https:// URL"),
        (OPENAI + "base_url = 'https://me:hunter2@h/v1'", "must have no password"),
        (OPENAI + "options.tools = []", "the runtime decides it"),
        (OPENAI + "mcp_servers.docs.command = 'docs'", "is not for this runtime"),
        (CLAUDE + "mcp_servers.a__b.command = 'docs'", "must be ASCII letters and digits"),
        (CLAUDE + "mcp_servers.docs.command = []", "must name a program"),
        (CLAUDE + "mcp_servers.docs = { command = 'docs', tools = [] }", "is empty; name some"),
        (CLAUDE + "mcp_servers.docs = { command = 'docs', tools = ['get_*'] }", "with no wildcard"),
        (f"roles.verifier = {['a'] * 17}", "the limit is 16"),
        ("redis_url = 'http://:hunter2@h'", "redis_url (line 1): must start with one of redis://"),
        ("redis_url = 'hunter2@h:6379'", "must be a URL"),
        ("redis_url = 'redis://:hunter2/x@h:1/0'", "write / as %2F"),
        ("redis_url = 'redis://:hunter2@h/main'", "must end in a database number"),
        ("redis_url = redis://:hunter2@h", "line 1, column 13: not valid TOML: invalid value; text needs"),
        ("broker_url = 'amqp://me:hunter2@h'", "needs redis_url too"),
        ("[limits]\nmax_attempts = 1\nmax_attempts = 2\n", "duplicate key"),
        ("limits.max_attempts =\u00a01", "no-break or wide space on line 1"),
        ("```toml\n[limits]\n```", "remove the Markdown fence"),
        ("[limits]\nredis_url = 'redis://h'", "limits.redis_url (line 2): belongs at the top level"),
        (CLAUDE + "[models.a.1]\nruntime = 'codex'", "a name with a dot needs quotes"),
        ("limits.max_attempts = true", "must be a number, not true or false"),
        ("limits.timeout_seconds = nan", "must be a finite number"),
        ("limits.stall_seconds = 0", "limits.stall_seconds (line 1): must be more than 0"),
        ("limits.stall_seconds = 4000", "limits.stall_seconds (line 1): 4000 is above timeout_seconds, 3600"),
        ("limits = {timeout_seconds = 5, lease_seconds = 6}", "limits.lease_seconds (line 1): 6 is above"),
        ("limits = {default_budget_usd = 2, max_budget_usd = 1}", "is above max_budget_usd"),
        ("limits.launch_grace_seconds = 9\n" + CLAUDE + "timeout_seconds = 5", "timeout_seconds of 'a', 5"),
        (CLAUDE + "stall_seconds = {plan = 4000}", "models.a.stall_seconds.plan (line 3): 4000 is above"),
        (CLAUDE + "command = ['claude']", 'models.a.command (line 3): is for runtime = "command" only'),
        (CLAUDE + "output = 'jsonl'", 'is for runtime = "command" only'),
        (CLAUDE + "fallback = 'a'", "is the model itself"),
        (CLAUDE + "fallback = 'z'", "unknown model 'z'"),
        (CLAUDE + "fallback = 'c'\n[models.c]\nruntime = 'claude'", "on the same account, 'claude'"),
        (
            CLAUDE
            + "model_id = 'x'\nfallback = 'c'\n[models.c]\nruntime = 'claude'\nmodel_id = 'x'\n"
            + "effort = 'low'",
            "is the same model, 'x', on the same account",
        ),
        (CLAUDE + "pass_env = ['OKSTRA_WORKERS_REDIS_URL']", "pass_env[0] (line 3): must not start with"),
        (CLAUDE + "pass_env = 'KEY=hunter2'", "without a value"),
        (CLAUDE + "env = {KEY = ['hunter2']}", "models.a.env.KEY (line 3): must be text"),
        (COMMAND, "models.b.command (line 1): is required"),
        (COMMAND + "command = 'python3 m.py'", "must be a list"),
        (COMMAND + "command = 'm'\nexecutable = 'm'", "name the program in command"),
        ("[[models]]\nruntime = 'claude'", "models (line 1): must be a map"),
    ],
)
def test_a_wrong_setting_is_one_problem(load, text, expected):
    (problem,) = problems(load, text)
    assert expected in problem


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@h:1/2",
        "rediss://h?ssl_cert_reqs=required",
        "unix:///run/r.sock?db=1",
        "redis+socket:///run/r.sock",
        "sentinel://:hunter2@a:26379;sentinel://b:26379/0",
    ],
)
def test_redis_urls(load, url):
    settings = load("", REDIS_URL=url)
    assert settings.redis_url == url
    assert "hunter2" not in repr(settings)


def test_only_a_lone_model_becomes_the_worker(load):
    assert load(CLAUDE).roles.worker == "a"
    assert load(CLAUDE + COMMAND + "command = 'm'").roles.worker is None
    assert load("roles.verifier = 'theirs'").roles.verifier == ["theirs"]


def test_stalls_merge_over_the_defaults_but_a_model_keeps_only_its_own(load):
    settings = load("limits.stall_seconds.plan = 9\n" + CLAUDE + "stall_seconds = {default = 7}")
    assert settings.limits.stall_seconds == {"default": 360, "synthesis": 1260, "plan": 9}
    assert settings.models["a"].stall_seconds == {"default": 7}
    assert load("limits.stall_seconds = 5").limits.stall_seconds == {"default": 5, "synthesis": 5}


def test_what_was_set_survives_a_round_trip(load):
    text = "[limits]\ntimeout_seconds = 30\nstall_seconds = {default = 9}\n" + CLAUDE + "max_attempts = 3"
    settings = load(text, STATE_DIR="/var/okstra")
    again = Settings.model_validate_json(settings.model_dump_json(exclude_unset=True))
    assert again == settings
    for copy in (settings, again):
        assert copy.limits.model_fields_set == {"timeout_seconds", "stall_seconds"}
        assert copy.models["a"].model_fields_set == {"runtime", "max_attempts"}


def test_variables_reach_any_setting(load):
    settings = load(
        'redis_url = "redis://h"\n[models.My-model]\nruntime = "claude"\nenv = {N = 2, ON = true}',
        REDIS_URL="",
        REQUIRE_PROVEN_ISOLATION="true",
        MODELS__MY_MODEL__ENV__API_BASE="[x]",
        MODELS__MY_MODEL__PASS_ENV='["A", "B"]',
        MODELS__NEW='{"runtime": "codex"}',
        LIMITS__STALL_SECONDS__SYNTHESIS="99",
        SERVICE_HOST="127.0.0.1",
        REDIS_PORT="tcp://127.0.0.1:6379",
    )
    assert (settings.redis_url, settings.require_proven_isolation) == ("redis://h", True)
    assert settings.models["My-model"].env == {"N": "2", "ON": "true", "API_BASE": "[x]"}
    assert settings.models["My-model"].pass_env == ["A", "B"]
    assert settings.models["new"].runtime == "codex"
    assert settings.limits.stall_seconds == {"default": 360, "synthesis": 99}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("LIMITS_TIMEOUT_SECONDS", "5", "did you mean OKSTRA_WORKERS_LIMITS__TIMEOUT_SECONDS?"),
        ("MODELS__A__EFORT", "low", "did you mean OKSTRA_WORKERS_MODELS__A__EFFORT?"),
        ("MODELS__Z__EFFORT", "low", "(models.z.runtime): is required"),
        ("MODELS__A__PASS_ENV", "[hunter2", "is not valid JSON"),
        ("MODELS__A__PASS_ENV", "A,B", "must be one variable's name"),
        ("API__TOKENS", "x", "must be a map"),
        ("LIMITS", '{"max_attempts": 0}', "(limits.max_attempts): must be at least 1"),
    ],
)
def test_a_wrong_variable_is_named(load, name, value, expected):
    (problem,) = problems(load, CLAUDE, **{name: value})
    assert problem.startswith(f"OKSTRA_WORKERS_{name}")
    assert expected in problem


def test_paths_start_from_the_file(load, tmp_path, monkeypatch):
    (tmp_path / "m.py").touch()
    text = f"state_dir = 'state'\n{CLAUDE}executable = '~/claude'\n{COMMAND}"
    settings = load(text + "command = ['bin/python', 'm.py', 'other.py', '-v', 3]")
    assert settings.state_dir == tmp_path / "state"
    assert settings.models["a"].executable == str(tmp_path / "home/claude")
    assert settings.models["b"].command == [
        f"{tmp_path}/bin/python",
        f"{tmp_path}/m.py",
        "other.py",
        "-v",
        "3",
    ]
    monkeypatch.chdir(tmp_path.parent)
    assert load("", STATE_DIR="here").state_dir == tmp_path.parent / "here"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings(load, encoding):
    assert load('[roles]\r\nworker = "빠른"\r\n', encoding).roles.worker == "빠른"


def test_a_gates_paths_are_left_for_the_checkout(load, tmp_path):
    (tmp_path / "check.py").touch()
    settings = load("[gates.t]\ncommand = ['./run', 'check.py']", GATES__T__ENV__CI="1")
    assert (settings.gates["t"].command, settings.gates["t"].env) == (["./run", "check.py"], {"CI": "1"})
