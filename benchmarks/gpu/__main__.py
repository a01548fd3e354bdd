from benchmarks.gpu.tables import main

main()
