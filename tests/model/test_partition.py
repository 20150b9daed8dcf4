from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import example, given
from hypothesis import strategies as st

from dq_assets.model.partition import Partition

zones = st.sampled_from(["UTC", "Europe/Berlin", "America/Sao_Paulo", "Asia/Kolkata", "America/Havana"]).map(ZoneInfo)
moments = st.datetimes(datetime(2015, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC))


@given(moments, st.sampled_from(["hour", "day", "month"]), zones)
@example(datetime(2026, 10, 25, 1, 30, tzinfo=UTC), "hour", ZoneInfo("Europe/Berlin"))
@example(datetime(2018, 11, 4, 12, tzinfo=UTC), "day", ZoneInfo("America/Sao_Paulo"))
@example(datetime(2026, 11, 1, 5, 30, tzinfo=UTC), "day", ZoneInfo("America/Havana"))
def test_partitions_tile_time_and_keys_name_them(moment, grain, zone):
    partition = Partition.containing(moment, grain, zone)
    assert partition.start <= moment < partition.end
    assert Partition.from_key(partition.key, zone) == partition
    assert Partition.containing(partition.end, grain, zone) == partition.following()
