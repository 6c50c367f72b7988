// A named import of `metrics` would fail to load on a version that lacks it, before the adapter could say why.
import * as api from '@opentelemetry/api'
import { unsupportedLibrary } from '../common/libraries.js'
import type { Component } from '../lifecycle/component.js'
import { type Reading, stopGauges } from '../lifecycle/gauges.js'
import { checkMetricsOptions, type MetricsOptions, storeGauges } from '../store/status/gauges.js'

export type { MetricsOptions }

/**
 * The SDK repeats a gauge's last value for ever unless it is given another. NaN will not do, since JSON cannot hold it.
 * No true figure is negative.
 */
const UNKNOWN = -1

/**
 * Reports work in flight, and the figures of the stop, as OpenTelemetry gauges. Those figures exist only at the very
 * end, so shut the provider down in `life.onExit`.
 *
 * @param provider Default: the global one, as it is at `life.start()`.
 * @example
 * life.onExit('telemetry', () => sdk.shutdown())
 * life.add(otelMetrics())
 */
export function otelMetrics(provider?: api.MeterProvider, options: MetricsOptions = {}): Component {
  checkMetricsOptions('otelMetrics', provider, options)
  if (!provider && !api.metrics) {
    throw unsupportedLibrary('otelMetrics', '@opentelemetry/api', '1.3 or later', 'it has no metrics')
  }
  return {
    name: 'opentelemetry',
    // Not in attach: a meter that is taken before the SDK has started stays a no-op for good.
    start(context) {
      const meter = (provider ?? api.metrics.getMeterProvider()).getMeter('lameduck')
      for (const { name, help, seconds, read } of [...stopGauges(context), ...storeGauges(context, options)]) {
        let last: Reading[] = []
        meter
          .createObservableGauge(name, { description: help, unit: seconds ? 's' : '' })
          .addCallback(async (result) => {
            last = (await read()) ?? last.map(({ labels }) => ({ value: UNKNOWN, labels }))
            for (const { value, labels } of last) result.observe(value, labels)
          })
      }
    },
  }
}
