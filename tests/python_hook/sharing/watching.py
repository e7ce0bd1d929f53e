"""Reads the figures that top and metrics print."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.python_hook.diagnosis.running import command


def rows_of(top):
    """Each row's sizes in bytes, by its first word."""
    return {
        line.split()[0]: [float(number) * 1024 ** "BKMG".index(unit) for number, unit in sizes]
        for line in top.splitlines()
        if (sizes := re.findall(r" ([\d.]+)([BKMG])\b", line))
    }


def total_in_metrics(pids):
    return sum(
        sample.value
        for family in text_string_to_metric_families(command("metrics", "--per-process").stdout)
        for sample in family.samples
        if sample.name == "epochalloc_proportional_bytes" and int(sample.labels["pid"]) in pids
    )
