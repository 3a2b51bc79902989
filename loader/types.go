package loader

// The keys and values of the tables. bpf/tables/ says what each field means.
//
//nolint:revive // each alias is documented where it is defined, in C
type (
	IP             = bpfIp
	MAC            = bpfMac
	PrefixKey      = bpfPrefixKey
	Settings       = bpfSettings
	Timeouts       = bpfTimeouts
	Host           = bpfHost
	SegmentKey     = bpfSegmentKey
	Segment        = bpfSegment
	Network        = bpfNetwork
	FloodList      = bpfFloodList
	Port           = bpfPort
	Rate           = bpfRate
	Limits         = bpfLimits
	Marking        = bpfMarking
	PublicQoS      = bpfPublicQos
	EndpointKey    = bpfEndpointKey
	Endpoint       = bpfEndpoint
	Place          = bpfPlace
	AddressKey     = bpfAddressKey
	Address        = bpfAddress
	Neighbor       = bpfNeighbor
	SourceKey      = bpfSourceKey
	GroupProject   = bpfGroupProject
	PairKey        = bpfPairKey
	GroupList      = bpfGroupList
	ProbeTarget    = bpfProbeTarget
	RuleSetKey     = bpfRuleSetKey
	RuleSet        = bpfRuleSet
	MatchKey       = bpfMatchKey
	RuleBits       = bpfRuleBits
	RuleKey        = bpfRuleKey
	Rule           = bpfRule
	Route          = bpfRoute
	MultipathKey   = bpfMultipathKey
	Multipath      = bpfMultipath
	FloatingIP     = bpfFloatingIp
	ForwardingKey  = bpfForwardingKey
	Forwarding     = bpfForwarding
	SNATHosts      = bpfSnatHosts
	SNATShare      = bpfSnatShare
	SNATHolding    = bpfSnatHolding
	SliceSet       = bpfSliceSet
	Slice          = bpfSnatSlice
	SliceKey       = bpfSliceKey
	SliceOrder     = bpfSliceOrder
	Station        = bpfStation
	FragmentKey    = bpfFragmentKey
	SNATLeaseKey   = bpfSnatLeaseKey
	SNATLease      = bpfSnatLease
	SNATBlockKey   = bpfSnatBlockKey
	ServiceKey     = bpfServiceKey
	Service        = bpfService
	ScheduleKey    = bpfScheduleKey
	SchedulePage   = bpfSchedulePage
	Member         = bpfMember
	PortMembersKey = bpfPortMembersKey
	PortMembers    = bpfPortMembers
	Load           = bpfLoad
	Flow           = bpfFlow
	Tuple          = bpfTuple
	CounterKey     = bpfCounterKey
	AffinityKey    = bpfAffinityKey
	Affinity       = bpfAffinity

	TunnelType  = bpfTunnelType
	AddressKind = bpfAddressKind
	Direction   = bpfDirection
	MatchField  = bpfMatchField
	Action      = bpfAction
	RouteKind   = bpfRouteKind
	Algorithm   = bpfAlgorithm
	MemberState = bpfMemberState
	FlowState   = bpfFlowState
	Translation = bpfTranslation
	PuntKind    = bpfPuntKind
	Gate        = bpfGate
	SliceVerb   = bpfSliceVerb
)

// The flags in the Qos of an address, a route or a floating IP; see bpf/tables/network.h.
const (
	QoSAtPort = 1 << iota
	QoSOnArrival
)

// The values of the tables' enumerations, which bpf/tables/ documents.
const (
	ActionDeny   = bpfActionACTION_DENY
	ActionAllow  = bpfActionACTION_ALLOW
	ActionReject = bpfActionACTION_REJECT

	AddressPort       = bpfAddressKindADDRESS_PORT
	AddressProbe      = bpfAddressKindADDRESS_PROBE
	AddressShared     = bpfAddressKindADDRESS_SHARED
	AddressRouter     = bpfAddressKindADDRESS_ROUTER
	AddressFloating   = bpfAddressKindADDRESS_FLOATING
	AddressVIP        = bpfAddressKindADDRESS_VIP
	AddressForwarding = bpfAddressKindADDRESS_FORWARDING

	AlgorithmSourceIPPort     = bpfAlgorithmALGORITHM_SOURCE_IP_PORT
	AlgorithmSourceIP         = bpfAlgorithmALGORITHM_SOURCE_IP
	AlgorithmRoundRobin       = bpfAlgorithmALGORITHM_ROUND_ROBIN
	AlgorithmLeastConnections = bpfAlgorithmALGORITHM_LEAST_CONNECTIONS

	DirectionIngress = bpfDirectionDIRECTION_INGRESS
	DirectionEgress  = bpfDirectionDIRECTION_EGRESS

	EndpointPort     = bpfEndpointKindENDPOINT_PORT
	EndpointRouter   = bpfEndpointKindENDPOINT_ROUTER
	EndpointFrontend = bpfEndpointKindENDPOINT_FRONT

	FlowFree           = bpfFlowStateFLOW_FREE
	FlowBusy           = bpfFlowStateFLOW_BUSY
	FlowOpening        = bpfFlowStateFLOW_OPENING
	FlowAnswered       = bpfFlowStateFLOW_ANSWERED
	FlowEstablished    = bpfFlowStateFLOW_ESTABLISHED
	FlowOpenerClosed   = bpfFlowStateFLOW_OPENER_CLOSED
	FlowAnswererClosed = bpfFlowStateFLOW_ANSWERER_CLOSED
	FlowRevoked        = bpfFlowStateFLOW_REVOKED
	FlowClosed         = bpfFlowStateFLOW_CLOSED

	TranslationNone       = bpfTranslationTRANSLATION_NONE
	TranslationFloating   = bpfTranslationTRANSLATION_FLOATING
	TranslationSNAT       = bpfTranslationTRANSLATION_SNAT
	TranslationVIP        = bpfTranslationTRANSLATION_VIP
	TranslationRelay      = bpfTranslationTRANSLATION_RELAY
	TranslationChoice     = bpfTranslationTRANSLATION_CHOICE
	TranslationRemap      = bpfTranslationTRANSLATION_REMAP
	TranslationForwarding = bpfTranslationTRANSLATION_FORWARDING

	OpenerPort    = bpfOpenerOPENER_PORT
	OpenerNetwork = bpfOpenerOPENER_NETWORK

	FieldDestinationPort = bpfMatchFieldFIELD_DESTINATION_PORT
	FieldAddress         = bpfMatchFieldFIELD_ADDRESS
	FieldSourcePort      = bpfMatchFieldFIELD_SOURCE_PORT
	FieldOtherAddress    = bpfMatchFieldFIELD_OTHER_ADDRESS

	GateOpen    = bpfGateGATE_OPEN
	GateWatched = bpfGateGATE_WATCHED
	GateShut    = bpfGateGATE_SHUT

	MemberAccepting = bpfMemberStateMEMBER_ACCEPTING
	MemberDraining  = bpfMemberStateMEMBER_DRAINING
	MemberDown      = bpfMemberStateMEMBER_DOWN

	PuntConfiguration  = bpfPuntKindPUNT_CONFIGURATION
	PuntNeighborWanted = bpfPuntKindPUNT_NEIGHBOR_WANTED
	PuntNeighborLearnt = bpfPuntKindPUNT_NEIGHBOR_LEARNT
	PuntSenderWanted   = bpfPuntKindPUNT_SENDER_WANTED
	PuntReceiverWanted = bpfPuntKindPUNT_RECEIVER_WANTED
	PuntSNATLow        = bpfPuntKindPUNT_SNAT_LOW
	PuntFragment       = bpfPuntKindPUNT_FRAGMENT
	PuntArrival        = bpfPuntKindPUNT_ARRIVAL

	SliceFree  = bpfSliceVerbSLICE_FREE
	SliceDrop  = bpfSliceVerbSLICE_DROP
	SliceGive  = bpfSliceVerbSLICE_GIVE
	SliceLimit = bpfSliceVerbSLICE_LIMIT

	RouteLocal     = bpfRouteKindROUTE_LOCAL
	RouteConnected = bpfRouteKindROUTE_CONNECTED
	RouteVia       = bpfRouteKindROUTE_VIA

	TunnelVXLAN  = bpfTunnelTypeTUNNEL_VXLAN
	TunnelGeneve = bpfTunnelTypeTUNNEL_GENEVE
	TunnelGRE    = bpfTunnelTypeTUNNEL_GRE
)
