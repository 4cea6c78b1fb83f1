"""The few kinds of panel that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "lorafleet"
GRID_WIDTH = 24

Panel = stat.Panel | table.Panel | timeseries.Panel


@dataclass(frozen=True)
class Column:
    title: str
    unit: str
    query: str


def query_of(index: int, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(ascii_uppercase[index]).expr(query)


def graph(
    title: str, unit: str, lines: Mapping[str, str], about: str = "", *, stacked: bool = False
) -> timeseries.Panel:
    """`lines` are queries by their legends."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    tooltip = (
        common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    )
    panel = timeseries.Panel().title(title).description(about).unit(unit).min(0).span(8).height(8)
    panel.legend(legend.placement(styles.LegendPlacement.BOTTOM)).tooltip(tooltip)
    for index, (name, query) in enumerate(lines.items()):
        panel.with_target(query_of(index, query).range().legend_format(name))
    if stacked:
        panel.fill_opacity(40).stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
    return panel


def figure(title: str, unit: str, query: str) -> stat.Panel:
    panel = stat.Panel().title(title).unit(unit).span(4).height(4).color_mode(styles.BigValueColorMode.NONE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(query_of(0, query).instant())


def listing(title: str, about: str, labels: Sequence[str], columns: Sequence[Column]) -> table.Panel:
    """A row for each value of `labels`, those with the most in the first column on top."""
    panel = table.Panel().title(title).description(about).span(GRID_WIDTH).height(9).filterable(True)
    names = {label: label.capitalize() for label in labels}
    for index, column in enumerate(columns):
        panel.with_target(query_of(index, column.query).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(column.title, [models.DynamicConfigValue(id_val="unit", value=column.unit)])
        names[f"Value #{ascii_uppercase[index]}"] = column.title
    layout = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate(names)},
        "renameByName": names,
    }
    panel.with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
    panel.with_transformation(models.DataTransformerConfig(id_val="organize", options=layout))
    return panel.sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])


def chooser(label: str, series: str, *, many: bool = True) -> dashboard.QueryVariable:
    variable = dashboard.QueryVariable(label).label(label.capitalize()).datasource(SOURCE)
    variable.query(f"label_values({series}, {label})").sort(models.VariableSort.ALPHABETICAL_ASC)
    variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    if many:
        everything = models.VariableOption(text="All", value="$__all")
        variable.multi(True).include_all(True).all_value(".*").current(everything)
    return variable


def board(
    name: str, title: str, choosers: Sequence[dashboard.QueryVariable], rows: Mapping[str, Sequence[Panel]]
) -> dashboard.Dashboard:
    built = dashboard.Dashboard(f"lorafleet: {title}").uid(f"lorafleet-{name}").tags([TAG])
    built.time("now-1h", "now").refresh("30s").tooltip(models.DashboardCursorSync.CROSSHAIR)
    built.link(
        dashboard.DashboardLink(TAG).type(models.DashboardLinkType.DASHBOARDS).tags([TAG]).keep_time(True)
    )
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Source").type("prometheus"))
    for variable in (chooser("fleet", "lorafleet_scheduler_connected"), *choosers):
        built.with_variable(variable)
    number = 0
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(number := number + 1))
        for panel in panels:
            built.with_panel(panel.id(number := number + 1).datasource(SOURCE))
    return built
