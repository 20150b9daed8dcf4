"""A small Spark on loopback."""

import os
import sys

from pyspark.sql import SparkSession

from tests.services.dagster_dev import free_port

CONNECT_PORT = "spark.connect.grpc.binding.port"
SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "1",
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    # Tiny queries spend their time being compiled.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def start_spark(warehouse):
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    own = {"spark.sql.warehouse.dir": str(warehouse), CONNECT_PORT: str(free_port())}
    return SparkSession.getActiveSession() or SparkSession.builder.config(map=SETTINGS | own).getOrCreate()


def connect_address(spark):
    return f"sc://127.0.0.1:{spark.sparkContext.getConf().get(CONNECT_PORT)}"
