lorafleet_folder(formats PUBLIC lorafleet_base)
