"""The profiling flags of `strop run`."""

import argparse
import logging
import os
import sys

from strop.api.runtime import Runtime
from strop.api.session import Session
from strop.cli.options import count
from strop.errors import Error

logger = logging.getLogger(__name__)


def add_profiling_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("profiling").add_argument
    add("-e", "--event-based-profiling", action="store_true", help="print each kernel's times as Arm NN's JSON")
    add("--output-network-details", action="store_true", help="with -e: add each step's tensors and settings")
    add("--output-network-details-only", action="store_true", help="with -e: print those instead of the times")
    add("-a", "--enable-external-profiling", action="store_true", help="report to gatord, or with -g to files")
    add("--timeline-profiling", action="store_true", help="with -a: send the network and each inference's events")
    add("-g", "--file-only-external-profiling", action="store_true", help="with -a: open no socket")
    add("-j", "--outgoing-capture-file", metavar="FILE", help="record the packets sent; 'strop timeline' reads them")
    add("-k", "--incoming-capture-file", metavar="FILE", help="record the packets received")
    add(
        "-u",
        "--counter-capture-period",
        type=count,
        metavar="US",
        help="with -g: capture the counters every so many microseconds (raised to 10000)",
    )
    add("--file-format", choices=["binary"], default="binary", help="the format of capture files")
    add("--profiling-socket", metavar="NAME", help="the tool's abstract socket (default: gatord_namespace)")
    add("--timeline-network-start", action="store_true", help="add the network's start event and process id")


def open_runtime(args: argparse.Namespace) -> Runtime:
    """Check the flags, and start what they ask for."""
    if (args.output_network_details or args.output_network_details_only) and not args.event_based_profiling:
        raise Error("You must enable profiling if you would like to output layer details; add -e")
    if args.timeline_profiling and not args.enable_external_profiling:
        raise Error("Timeline profiling requires external profiling to be turned on; add -a")
    for capture in filter(None, (args.outgoing_capture_file, args.incoming_capture_file)):
        if args.model_path and os.path.realpath(capture) == os.path.realpath(args.model_path):
            raise Error(f"the capture file {capture} is the model; choose another name")
    options = {
        "timeline": args.timeline_profiling,
        "file_only": args.file_only_external_profiling,
        "outgoing_capture": args.outgoing_capture_file,
        "incoming_capture": args.incoming_capture_file,
        "counter_period_us": args.counter_capture_period,
        "socket_name": args.profiling_socket,
        "network_start": args.timeline_network_start,
    }
    given = {name: value for name, value in options.items() if value not in (None, False)}
    if args.enable_external_profiling:
        if args.file_only_external_profiling and not (args.outgoing_capture_file or args.incoming_capture_file):
            logger.warning("-g captures nothing without a file; add -j FILE")
        return Runtime(external_profiling=True, **given)
    if given:
        logger.warning("the flags for external profiling have no effect without -a")
    return Runtime()


def watch(args: argparse.Namespace, runtime: Runtime, session: Session) -> None:
    """Profile a new session as the flags say. The runtime closes it."""
    runtime.load(session)
    if args.event_based_profiling:
        session.profiler.enabled = True


def print_profile(args: argparse.Namespace, session: Session) -> None:
    """With -e, print the JSON of all the runs so far."""
    if args.event_based_profiling:
        only = args.output_network_details_only
        sys.stdout.write(session.profiler.as_json(details=only or args.output_network_details, events=not only))
