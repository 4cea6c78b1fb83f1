lorafleet_folder(gateway PUBLIC lorafleet_http lorafleet_hub lorafleet_messages lorafleet_text PRIVATE lorafleet_images lorafleet_monitoring)
include(console/embed.cmake)
include(openapi/embed.cmake)
