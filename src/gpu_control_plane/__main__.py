"""`python -m gpu_control_plane` is `gpuctl`."""

from gpu_control_plane.cli.main import main

main()
