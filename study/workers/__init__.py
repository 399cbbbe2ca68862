"""The processes of a launch: workers that train, and the launcher that watches over them."""
