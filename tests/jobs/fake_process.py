"""A job in its own process, with no model: python -m tests.jobs.fake_process INPUT OUTPUT [ROWS_BEFORE_BLOCKING]."""

import sys
import time

from bothways.cli.callback import TerminalCallback
from bothways.errors import InputError
from bothways.io.reading import open_table
from bothways.jobs.output import JobRunner
from tests.jobs.fakes import KeywordPredictor, create_table_job


def main(input_path, output_path, blocking_row_count=0):
    def block(batch):
        if batch.start_index + len(batch.rows) == int(blocking_row_count):
            print("waiting", flush=True)
            time.sleep(60)

    predictor = KeywordPredictor(batch_size=100)
    job = create_table_job(open_table(input_path, streaming=not output_path))
    runner = JobRunner(job, predictor, TerminalCallback(), [block])
    try:
        runner.write_file(output_path, "key") if output_path else runner.write_stdout()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    print(f"Scored {len(predictor.scored_texts)}.", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
