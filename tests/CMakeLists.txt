find_package(GTest REQUIRED)

add_subdirectory(torch_hook)
