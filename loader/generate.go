package loader

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -output-stem tables -type ip -type mac -type place -type tuple -type timeouts -type allowance -type drop_event -type punt -type signal -type tunnel_type -type endpoint_kind -type address_kind -type direction -type match_field -type action -type route_kind -type algorithm -type member_state -type flow_view -type flow_state -type translation -type drop_reason -type punt_kind -type standing -type probe_path -type probe_kind -type probe -type probe_secret -type testimony -type address_mark -type overflow bpf ../bpf/tables.c -- -mcpu=v3 @../bpf/compile_flags.txt
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types -type notebook -type note -type note_kind tc ../bpf/tc.c -- -mcpu=v3 @../bpf/compile_flags.txt
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -no-global-types xdp ../bpf/xdp.c -- -mcpu=v3 @../bpf/compile_flags.txt
