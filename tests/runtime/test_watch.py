from spanscore.runtime.watch import Stall


def test_only_an_unbroken_half_minute_without_a_record_is_a_stall():
    stall = Stall()
    moments = [(0, 5, True), (29, 5, True), (40, 6, True), (69, 6, False), (98, 6, True), (100, 6, True)]
    lasted = [stall.has_lasted(now, records, could_read=could) for now, records, could in moments]
    assert lasted == [False] * 5 + [True]
