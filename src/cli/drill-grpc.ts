import { HEALTH_CHECK_PATH } from '../drill/load/grpc-upstream.js'
import { ID, type PlanOptions, type RequestLine } from '../drill/plan.js'
import { usageError } from './usage.js'

const METHOD = /^\/?((?:[a-z_]\w*\.)*[a-z_]\w*\/[a-z_]\w*)$/i
const HEX_BYTES = /^(?:[0-9a-f]{2})*$/i

/** Gives a bare `--grpc` its default, since `parseArgs` knows no flag whose value may be left out. */
export function withGrpcMethods(args: string[]): string[] {
  return args.map((arg, index) => {
    const isBare = arg === '--grpc' && (args[index + 1]?.startsWith('-') ?? true)
    return isBare ? `--grpc=${HEALTH_CHECK_PATH}` : arg
  })
}

export function grpcOptions(methods: string[], body: string | undefined, urlPath: string): PlanOptions {
  if (urlPath !== '/') throw usageError('With --grpc, the method is the path. Give --url with no path or query.')
  return {
    protocol: 'grpc',
    requests: methods.map(callOf),
    body: body === undefined ? undefined : parseHexMessage(body),
  }
}

function callOf(method: string): RequestLine {
  const name = METHOD.exec(method)?.[1]
  if (name) return { method: 'POST', path: `/${name}` }
  throw usageError(`--grpc is "${method}". Give a method as package.Service/Method, or none for the health check.`)
}

/** The error never quotes the message, which may hold a credential. */
function parseHexMessage(body: string): string {
  const message = body.replace(/\s/g, '')
  if (message.split(ID).every((part) => HEX_BYTES.test(part))) return message
  throw usageError(
    'With --grpc, --body is the encoded message in hex, as "protoc --encode=<type> … | xxd -p" prints it.',
  )
}
