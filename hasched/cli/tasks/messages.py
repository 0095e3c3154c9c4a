"""The commands that talk with a task's custom executor: send and messages."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

import click

from hasched.cli.options.client import Deadline, json_option, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal
from hasched.cli.waiting import POLL_SECONDS, wait_while
from hasched.errors import HaschedError, InvalidInput, Unavailable

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Direction, Message


@click.command()
@click.argument("task")
@click.argument("text", required=False)
@click.option("--file", type=click.File("rb"), metavar="FILE", help="Send this file's bytes.")
@click.option(
    "--plain",
    is_flag=True,
    help="For an executor without hasched's library: sent once, and never confirmed.",
)
@click.option("--wait", is_flag=True, help="Exit 0 only once the executor has it.")
@json_option
@in_namespace
@with_client_and_deadline
def send(
    client: Client,
    task: str,
    text: str | None,
    file: BinaryIO | None,
    plain: bool,
    wait: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Send TEXT, a file or standard input to a task's custom executor, up to 64 KiB.

    Messages arrive once and in order, whichever replica leads.

    \b
    Example:
      hasched send TASK_ID 'reload' --wait
    """
    if plain and wait:
        raise InvalidInput(
            "a --plain message is never confirmed, so there is nothing to --wait for"
        )
    message = client.send(task, _content(text, file), plain=plain)
    if wait:
        wait_while(lambda: _undelivered(client, message), deadline)
    if as_json:
        terminal.print_json(message)
    else:
        terminal.say(f"{task}: message {message.id} is ", terminal.state(message.state))
    if wait and message.state != "delivered":
        raise HaschedError("the task ended without confirming the message")


@click.command()
@click.argument("task")
@click.option(
    "--after", metavar="ID", type=click.IntRange(min=0), default=0, help="Only later ones."
)
@click.option(
    "--direction", type=click.Choice(("to_executor", "from_executor")), help="Only those one way."
)
@click.option("-f", "--follow", is_flag=True, help="Go on until the task ends.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON; with -f, a line for each.")
@in_namespace
@with_client_and_deadline
def messages(
    client: Client,
    task: str,
    after: int,
    direction: Direction | None,
    follow: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Show the messages to (>) and from (<) a task's custom executor, oldest first.

    \b
    Example:
      hasched messages TASK_ID -f
    """
    found = client.messages(task, after=after, direction=direction)
    if as_json and not follow:
        terminal.print_json(found)
        return
    if not found and not follow:
        terminal.remark("There are no messages.")
    has_ended = not follow
    while True:
        for message in found:
            _show(message, as_json)
            after = message.id
        if has_ended:
            return
        if deadline.has_passed():
            raise deadline.missed("the task goes on")
        time.sleep(POLL_SECONDS)
        found = []
        with suppress(Unavailable):
            # Asked first, so that the list holds every message there will be.
            ended_at = client.task(task).ended_at
            found = client.messages(task, after=after, direction=direction)
            has_ended = ended_at is not None


def _content(text: str | None, file: BinaryIO | None) -> bytes:
    from hasched.envelope import MAX_MESSAGE_BYTES

    if text is not None and file:
        raise InvalidInput("give either TEXT or --file, not both")
    if text is None and not file and sys.stdin.isatty():
        raise InvalidInput("there is nothing to send; give TEXT or --file, or pipe it in")
    source = file or sys.stdin.buffer
    data = source.read(MAX_MESSAGE_BYTES + 1) if text is None else os.fsencode(text)
    if len(data) > MAX_MESSAGE_BYTES:
        raise InvalidInput(f"a message has at most {MAX_MESSAGE_BYTES:,} bytes")
    return data


def _undelivered(client: Client, message: Message) -> str | None:
    """Refreshes the message's state, and says so if it is still pending."""
    kept = client.messages(message.task, after=message.id - 1, direction="to_executor")
    if kept and kept[0].id == message.id:
        message.state = kept[0].state
    else:
        # A message is forgotten only once it was delivered, or its task has ended.
        message.state = "unconfirmed" if client.task(message.task).ended_at else "delivered"
    return (
        f"message {message.id} is stored, but not delivered" if message.state == "pending" else None
    )


def _show(message: Message, as_json: bool) -> None:
    if as_json:
        terminal.print_json(message, indent=None)
        return
    arrow = ">" if message.direction == "to_executor" else "<"
    state = "" if message.state == "delivered" else f"({message.state}) "
    content = f"(base64) {message.data_base64}" if message.text is None else message.text
    terminal.say(f"{message.id} {arrow} {state}{content}")
