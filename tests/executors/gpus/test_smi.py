import pytest

from executors.gpus import smi
from executors.gpus.cards import bus_address
from tests.executors.gpus.support import document, gpu
from tests.support import SHARED, needs_shared

NVIDIA = SHARED / "data" / "nvidia"

# Devices, their model, memory and activity, and the faults.
READINGS = {
    "healthy/a100-sxm4-v12.xml": (4, "NVIDIA A100-SXM4-80GB MIG 20gb", 19968, {None}, []),
    "healthy/gtx-1070-ti.xml": (1, "GeForce GTX 1070 Ti", 4096, {0}, []),
    "healthy/qx-b200.xml": (8, "NVIDIA B200", 183359, {0}, []),
    "healthy/qx-gb300.xml": (4, "NVIDIA GB300", 284208, {0}, []),
    "healthy/qx-h100.xml": (8, "NVIDIA H100 80GB HBM3", 81559, {0}, []),
    "healthy/qx-l40s.xml": (1, "NVIDIA L40S", 46068, {0}, []),
    "injected-faults/qx-gb200-ecc-injected.xml": (2, "NVIDIA GB200", 196608, {50}, ["ecc 0a", "row_remap 0a"]),
    "injected-faults/qx-gb200-fabric-degraded.xml": (2, "NVIDIA GB200", 196608, {44, 37}, ["fabric 0b"]),
    "injected-faults/qx-gb200-lost.xml": (
        1,
        "NVIDIA GB200",
        196608,
        {50},
        ["ecc 0a", "row_remap 0a", "gpu_missing 0b"],
    ),
}


def card(more):
    (only,) = smi.parse(document(gpu("01", more)).encode())
    return only


def process(pid, kind="C", instance="N/A"):
    return f"""<process_info><gpu_instance_id>{instance}</gpu_instance_id><compute_instance_id>0</compute_instance_id>
        <pid>{pid}</pid><type>{kind}</type><process_name>GPU is lost</process_name></process_info>"""


@needs_shared
def test_every_real_output_has_a_reading():
    assert {str(path.relative_to(NVIDIA)) for path in NVIDIA.glob("*/*.xml")} == set(READINGS)


@needs_shared
@pytest.mark.parametrize("name", READINGS)
def test_real_output(name):
    count, model, memory, activity, faults = READINGS[name]
    cards = smi.parse((NVIDIA / name).read_bytes())
    devices = [device for card in cards for device in card.devices()]
    assert len({device.visible_as for device in devices}) == len(devices) == count
    assert {(device.model, device.memory_mb) for device in devices} == {(model, memory)}
    assert {device.activity for device in devices} == activity
    assert [f"{fault.code} {fault.subject[5:7]}" for card in cards for fault in card.faults()] == faults


@pytest.mark.parametrize(
    ("xml", "codes"),
    [
        (
            "<ecc_errors><volatile><sram_uncorrectable_parity>1</sram_uncorrectable_parity></volatile></ecc_errors>",
            ["ecc"],
        ),
        ("<ecc_errors><volatile><double_bit><total>2</total></double_bit></volatile></ecc_errors>", ["ecc"]),
        ("<ecc_errors><volatile><dram_correctable>9</dram_correctable></volatile></ecc_errors>", []),
        ("<ecc_errors><aggregate><dram_uncorrectable>9</dram_uncorrectable></aggregate></ecc_errors>", []),
        ("<remapped_rows><remapped_row_pending>Yes</remapped_row_pending></remapped_rows>", ["row_remap_pending"]),
        ("<retired_pages><pending_retirement>Yes</pending_retirement></retired_pages>", ["row_remap_pending"]),
        ("<gpu_recovery_action>Drain and Reset</gpu_recovery_action>", ["reset_required"]),
        ("<fan_speed>[GPU requires reset]</fan_speed>", ["reset_required"]),
        (f"<processes>{process(5)}</processes>", []),
    ],
)
def test_faults(xml, codes):
    assert [fault.code for fault in card(xml).faults()] == codes


def test_a_compute_process_that_is_not_ours_makes_a_gpu_foreign():
    (device,) = card(f"<processes>{process(10)}{process(11, 'G')}</processes>").devices()
    assert device.report(lambda pid: pid == 11).foreign
    assert not device.report(lambda pid: pid == 10).foreign


def test_a_mig_slice_has_its_own_processes_and_device_nodes(tmp_path):
    minors = tmp_path / "mig-minors"
    minors.write_text("config 1\ngpu0/gi4/access 39\ngpu2/gi4/access 309\ngpu2/gi4/ci0/access 310\n")
    slices = "".join(f"<mig_device><gpu_instance_id>{number}</gpu_instance_id></mig_device>" for number in (3, 4))
    idle, busy = card(
        f"""<minor_number>2</minor_number><mig_mode><current_mig>Enabled</current_mig></mig_mode>
        <mig_devices>{slices}</mig_devices><processes>{process(10, instance=4)}</processes>"""
    ).devices(minors)
    assert (idle.pids, busy.pids, busy.visible_as) == ((), (10,), "MIG-GPU-01/4/0")
    assert busy.device_nodes == ("/dev/nvidia2", "/dev/nvidia-caps/nvidia-cap309", "/dev/nvidia-caps/nvidia-cap310")


def test_mig_with_no_slices_offers_nothing():
    assert card("<mig_mode><current_mig>Enabled</current_mig></mig_mode>").devices() == []


def test_warnings_around_the_xml_are_skipped():
    assert len(smi.parse(f"Unable to determine the handle\n{document(gpu('01'))}\nWARNING: infoROM".encode())) == 1


@pytest.mark.parametrize("output", ["", "Failed to initialize NVML", document(gpu("01"))[:-30], document("<gpu>&a;")])
def test_other_output_is_refused(output):
    with pytest.raises(ValueError, match="nvidia-smi gave"):
        smi.parse(output.encode())


@pytest.mark.parametrize("spelling", ["00000000:9B:00.0", "0000:9b:00", "9b:00.0"])
def test_bus_addresses_have_one_spelling(spelling):
    assert bus_address(spelling) == "0000:9b:00"
