# Beast and Asio are headers only.
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
lorafleet_folder(http PUBLIC lorafleet_config PRIVATE Boost::headers CURL::libcurl OpenSSL::SSL)
