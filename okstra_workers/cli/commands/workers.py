from okstra_workers.cli import address, terminal
from okstra_workers.cli.connection import connect, has_ledger
from okstra_workers.cli.options import Config, Json
from okstra_workers.cli.views.calls import calls_table
from okstra_workers.config.loading import load_settings
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.receipt import WorkerRecord
from okstra_workers.views import format


def workers(as_json: Json = False, config: Config = None) -> None:
    settings = load_settings(config)
    records = []
    if has_ledger(settings):
        with connect(settings) as connection:
            records = connection.client.workers()
    if as_json:
        terminal.show_json([record.model_dump(mode="json") for record in records])
    elif records:
        terminal.show(terminal.columns([("Worker", "Host", "Busy", "Up", "Models"), *map(_row, records)]))
        if running := [call for record in records for call in record.running]:
            terminal.show("\n" + calls_table(running, with_run=True))
    elif address.of_fleet(settings):
        terminal.say(f"No worker is live. To start one: {PROGRAM} worker")
    else:
        terminal.say("No worker is live. Without redis_url, each run brings its own.")


def _row(record: WorkerRecord) -> tuple[str, ...]:
    return (
        record.name + (" (draining)" if record.draining else ""),
        record.host,
        f"{record.busy}/{record.slots}",
        format.elapsed(record.started_at),
        ", ".join(name + (" (benched)" if name in record.benched else "") for name in record.models),
    )
