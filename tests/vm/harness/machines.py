"""The guests that there are."""

from typing import NamedTuple


class Architecture(NamedTuple):
    debian: str
    machine: str
    loader: str
    qemu_options: tuple[str, ...]
    cpus: str
    """As QEMU's -smp takes them."""
    kernel_options: str


# No -icount here: with several x86 CPUs, it never finished a test.
X86 = Architecture(
    "amd64",
    "x86_64",
    "/lib64/ld-linux-x86-64.so.2",
    (
        *("-machine", "q35"),
        # Siblings need an Intel CPU, and the RAPL driver a model number that it knows.
        *("-cpu", "Nehalem,model=94"),
    ),
    # Two sockets are filled, so for 6.1 more CPUs are possible than present.
    "4,sockets=4,cores=1,threads=2,maxcpus=8",
    "console=ttyS0 tsc=reliable no_timer_check",
)
# -icount makes the PMU count, and ties the clock to the instructions that have run.
ARM = Architecture(
    "arm64",
    "aarch64",
    "/lib/ld-linux-aarch64.so.1",
    ("-machine", "virt", "-icount", "shift=0", "-cpu", "cortex-a72"),
    "2",
    # Counts are exact only while one CPU runs, so the second starts offline.
    "console=ttyAMA0 maxcpus=1",
)


class Machine(NamedTuple):
    architecture: Architecture
    series: str
    kernel_package: str
    """A package that depends on the series' newest kernel, or that is a kernel."""

    def varied(self, kernel_options="", cpus=None):
        """The same, with more on the kernel's command line, or with other CPUs."""
        usual = self.architecture
        architecture = usual._replace(
            cpus=str(cpus or usual.cpus), kernel_options=f"{usual.kernel_options} {kernel_options}"
        )
        return self._replace(architecture=architecture)


# The cloud kernels are a third of the size, and have all that jtrace uses.
MACHINES = {
    "x86-6.1": Machine(X86, "6.1", "linux-image-cloud-amd64"),
    "x86-6.12": Machine(X86, "6.12", "linux-image-6.12-cloud-amd64"),
    "arm-6.1": Machine(ARM, "6.1", "linux-image-cloud-arm64"),
    "arm-6.12": Machine(ARM, "6.12", "linux-image-6.12-cloud-arm64"),
}
