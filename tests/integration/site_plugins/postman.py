"""A runner that lets a test read and send the messages on Pulsar's in-memory queue. Files steer it."""

import json
import sys
import threading
import time
from pathlib import Path

from galaxy.jobs.runners import BaseJobRunner


class Postman(BaseJobRunner):
    runner_name = "Postman"

    def __init__(self, app, nworkers):
        super().__init__(app, 0)

    def start(self):
        runner = self.app.job_manager.job_handler.dispatcher.job_runners["queue"]
        # Pulsar fetches its files from Galaxy, whose port is not known when the job config is written.
        options = dict(option.split("=") for option in sys.argv if "=" in option)
        runner.galaxy_url = f"http://{options['--host']}:{options['--port']}"
        exchange = runner.client_manager.exchange
        publish = type(exchange).publish

        def note_and_publish(exchange, queue, message):
            with Path("messages").open("a") as file:
                file.write(json.dumps({"queue": queue, **message}) + "\n")
            is_repeated = queue == "status_update" and Path(f"triple.{int(message['job_id'])}").exists()
            for _ in range(3 if is_repeated else 1):
                publish(exchange, queue, message)

        def send():
            while True:
                for request in Path().glob("send.*"):
                    for message in json.loads(request.read_text()):
                        publish(exchange, "status_update", message)
                    request.unlink()
                time.sleep(0.1)

        type(exchange).publish = note_and_publish
        threading.Thread(target=send, daemon=True).start()

    def shutdown(self):
        pass
