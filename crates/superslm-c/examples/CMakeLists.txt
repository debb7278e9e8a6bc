cmake_minimum_required(VERSION 3.20)
project(talk LANGUAGES C)
find_package(superslm 0.1 REQUIRED)

add_executable(talk talk.c)
target_link_libraries(talk PRIVATE superslm::shared)

add_executable(talk_static talk.c)
target_link_libraries(talk_static PRIVATE superslm::static)
