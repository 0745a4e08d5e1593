"""Runs amlscore, and sends it a signal just before a file operation.

Usage: python interrupted.py SIGNAL EVENT PATTERN ARGUMENT...
EVENT is a Python audit event, and PATTERN is a regular expression for the path of that event.
"""

import os
import re
import signal
import sys

from amlscore.cli import main

signal_name, target_event, path_pattern = sys.argv[1:4]
del sys.argv[1:4]
pending_signals = [signal.Signals[signal_name]]


def send_signal_on_event(event, arguments):
    if pending_signals and event == target_event and re.search(path_pattern, str(arguments[0])):
        os.kill(os.getpid(), pending_signals.pop())


sys.addaudithook(send_signal_on_event)
main()
