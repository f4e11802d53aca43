"""The sensors that tell watts: a Jetson's rails, and NVML on a PC."""
