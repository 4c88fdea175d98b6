# Watts and busy cores over the last minute, for scrapes at least every 30 s.
#
# rate() cannot see what a series had counted before its first scrape, which is all there is of a
# short job. These rules take the growth since a minute ago, or all of a series that began since,
# and divide by the time that jtrace's own readings covered.
groups:
  - name: jtrace-recording
    rules:
      - record: workload:jtrace_cpu_cores:mean1m
        expr: |
          sum by (job, instance, workload) (
            jtrace_cpu_seconds_total - jtrace_cpu_seconds_total offset 1m >= 0
            unless jtrace_cpu_seconds_created != jtrace_cpu_seconds_created offset 1m
            or jtrace_cpu_seconds_total
          )
          / on (job, instance) group_left ()
          (jtrace_sampled_seconds_total - jtrace_sampled_seconds_total offset 1m > 0)

      - record: workload:jtrace_power_watts:mean1m
        expr: |
          sum by (job, instance, workload, basis) (
            jtrace_energy_joules_total - jtrace_energy_joules_total offset 1m >= 0
            unless jtrace_energy_joules_created != jtrace_energy_joules_created offset 1m
            or jtrace_energy_joules_total
          )
          / on (job, instance, basis) group_left ()
          (jtrace_energy_covered_seconds_total - jtrace_energy_covered_seconds_total offset 1m > 0)

      - record: workload:jtrace_gpu_power_watts:mean1m
        expr: |
          sum by (job, instance, workload, gpu, basis) (
            jtrace_gpu_energy_joules_total - jtrace_gpu_energy_joules_total offset 1m >= 0
            unless jtrace_gpu_energy_joules_created != jtrace_gpu_energy_joules_created offset 1m
            or jtrace_gpu_energy_joules_total
          )
          / on (job, instance, gpu) group_left ()
          (jtrace_gpu_covered_seconds_total - jtrace_gpu_covered_seconds_total offset 1m > 0)

      - record: phase:jtrace_cpu_cores:mean1m
        expr: |
          sum by (job, instance, workload, phase) (
            jtrace_phase_cpu_seconds_total - jtrace_phase_cpu_seconds_total offset 1m >= 0
            unless jtrace_phase_cpu_seconds_created != jtrace_phase_cpu_seconds_created offset 1m
            or jtrace_phase_cpu_seconds_total
          )
          / on (job, instance) group_left ()
          (jtrace_sampled_seconds_total - jtrace_sampled_seconds_total offset 1m > 0)

      - record: phase:jtrace_power_watts:mean1m
        expr: |
          sum by (job, instance, workload, phase, basis) (
            jtrace_phase_energy_joules_total - jtrace_phase_energy_joules_total offset 1m >= 0
            unless jtrace_phase_energy_joules_created != jtrace_phase_energy_joules_created offset 1m
            or jtrace_phase_energy_joules_total
          )
          / on (job, instance, basis) group_left ()
          (jtrace_energy_covered_seconds_total - jtrace_energy_covered_seconds_total offset 1m > 0)

      - record: instance:jtrace_power_watts:mean1m
        expr: |
          sum by (job, instance, part, basis) (
            jtrace_machine_energy_joules_total - jtrace_machine_energy_joules_total offset 1m >= 0
            unless jtrace_machine_energy_joules_created != jtrace_machine_energy_joules_created offset 1m
            or jtrace_machine_energy_joules_total
          )
          / on (job, instance, basis) group_left ()
          (jtrace_energy_covered_seconds_total - jtrace_energy_covered_seconds_total offset 1m > 0)

      - record: instance:jtrace_gpu_power_watts:mean1m
        expr: |
          sum by (job, instance, gpu, part, basis) (
            jtrace_gpu_board_energy_joules_total - jtrace_gpu_board_energy_joules_total offset 1m >= 0
            unless jtrace_gpu_board_energy_joules_created != jtrace_gpu_board_energy_joules_created offset 1m
            or jtrace_gpu_board_energy_joules_total
          )
          / on (job, instance, gpu) group_left ()
          (jtrace_gpu_covered_seconds_total - jtrace_gpu_covered_seconds_total offset 1m > 0)
