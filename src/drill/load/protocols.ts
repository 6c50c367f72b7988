import type { ConnectionKind } from '../timeline.js'
import { GrpcUpstream } from './grpc-upstream.js'
import { Http1Upstream } from './http1-upstream.js'
import { Http2Upstream } from './http2-upstream.js'
import type { Upstream } from './upstream.js'

/** How the drill talks to a service, for its load and its probes. */
export interface Protocol {
  /** The protocol's name in reports. HTTP/1.1, the default, has none. */
  readonly label?: string
  /** Completes "Make it serve …", for a replica that gives no answer. */
  readonly requirement: string
  /** What the verdict calls one request. */
  readonly unit: string
  /** The flag that chooses what is requested. */
  readonly requestFlag: string
  /** The protocol of a probe that has a path. */
  readonly pathProbes: ProtocolName
  /** How many times a client resends a request that the server refused without processing it. */
  readonly maxResends: number
  /** Encodes an id for the text of a request's body. */
  idInBody(id: string): string
  openUpstream(origin: string, kind: ConnectionKind): Upstream
}

export type ProtocolName = 'http1' | 'http2' | 'grpc'

/** The limit on resends keeps a server that refuses every stream from being asked for ever. */
const HTTP = { unit: 'request', requestFlag: '--request', maxResends: 200, idInBody: (id: string) => id }

export const PROTOCOLS: Record<ProtocolName, Protocol> = {
  http1: {
    ...HTTP,
    pathProbes: 'http1',
    requirement: 'HTTP/1.1 (or add --http2 or --grpc)',
    openUpstream: (origin, kind) => new Http1Upstream(origin, kind),
  },
  http2: {
    ...HTTP,
    pathProbes: 'http2',
    label: 'HTTP/2',
    requirement: 'HTTP/2 with prior knowledge',
    openUpstream: (origin, kind) => new Http2Upstream(origin, kind),
  },
  grpc: {
    label: 'gRPC',
    requirement: 'gRPC',
    unit: 'gRPC call',
    requestFlag: '--grpc',
    pathProbes: 'http1',
    // A gRPC client makes one transparent retry, and passes a second refusal on to its caller as UNAVAILABLE.
    maxResends: 1,
    idInBody: (id) => Buffer.from(id).toString('hex'),
    openUpstream: (origin, kind) => new GrpcUpstream(origin, kind),
  },
}
