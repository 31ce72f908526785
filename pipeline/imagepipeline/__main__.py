from imagepipeline.cli import main

main()
