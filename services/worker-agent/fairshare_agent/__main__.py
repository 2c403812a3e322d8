from fairshare_agent.main import main

main()
