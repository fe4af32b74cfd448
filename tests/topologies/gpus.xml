<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000000f" complete_cpuset="0x0000000f" allowed_cpuset="0x0000000f" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_nodeset="0x00000003" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6">
      <object type="NUMANode" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7">
        <page_type size="4096" count="0"/>
      </object>
      <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3">
        <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2"/>
      </object>
      <object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5">
        <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4"/>
      </object>
      <object type="PCIDev" gp_index="103" pci_busid="0000:01:00.0" pci_type="0302 [10de:0001] [0000:0000] a1" pci_link_speed="0.000000">
        <object type="OSDev" gp_index="101" name="cuda1" subtype="CUDA" osdev_type="5"/>
        <object type="OSDev" gp_index="102" name="nvml0" osdev_type="1">
          <info name="NVIDIAUUID" value="GPU-aaaa"/>
        </object>
      </object>
      <object type="PCIDev" gp_index="104" pci_busid="0000:02:00.0" pci_type="0380 [1002:0001] [0000:0000] a1" pci_link_speed="0.000000"/>
      <object type="PCIDev" gp_index="105" pci_busid="0000:03:00.0" pci_type="0300 [1a03:0001] [0000:0000] a1" pci_link_speed="0.000000"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="12">
      <object type="NUMANode" os_index="1" cpuset="0x0000000c" complete_cpuset="0x0000000c" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="13">
        <page_type size="4096" count="0"/>
      </object>
      <object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="9">
        <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="8"/>
      </object>
      <object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="11">
        <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="10"/>
      </object>
      <object type="PCIDev" gp_index="108" pci_busid="0000:81:00.0" pci_type="0302 [10de:0001] [0000:0000] a1" pci_link_speed="0.000000">
        <object type="OSDev" gp_index="106" name="cuda0" subtype="CUDA" osdev_type="5"/>
        <object type="OSDev" gp_index="107" name="nvml1" osdev_type="1">
          <info name="NVIDIAUUID" value="GPU-bbbb"/>
        </object>
      </object>
      <object type="PCIDev" gp_index="109" pci_busid="0000:82:00.0" pci_type="1200 [1002:0001] [0000:0000] a1" pci_link_speed="0.000000"/>
    </object>
  </object>
</topology>
